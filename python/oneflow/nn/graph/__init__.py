"""`nn.Graph`, which records a step once and then runs the recording, and its plans."""

from oneflow.nn.graph._matching import check_plans
from oneflow.nn.graph.graph import Graph
from oneflow.nn.graph.graph_block import GraphModule
from oneflow.nn.graph.graph_config import GraphConfig
from oneflow.nn.graph.plan import Plan, load_plan

__all__ = ["Graph", "GraphConfig", "GraphModule", "Plan", "check_plans", "load_plan"]
