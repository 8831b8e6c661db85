"""The names and habits of programs that were written for OneFlow 1.0."""

import oneflow as flow
from processes import Workspace, finish


def test_importing_its_internals_lets_numpy_take_any_tensor(run_script, device):
    process = run_script(f"""
        from oneflow.framework.tensor import Tensor
        x = flow.arange(6.0, device={device!r}, requires_grad=True).view(1, 2, 3)
        assert isinstance(x, flow._oneflow_internal.Tensor) and Tensor is flow.Tensor
        assert x.sum().numpy() == 15
        turned = flow._C.cast(flow._C.transpose(x, perm=[2, 0, 1]), dtype=flow.int8)
        assert turned.shape == x.transpose(0, 2).transpose(1, 2).shape
        print(flow.framework.dtype.convert_oneflow_dtype_to_numpy_dtype(turned.dtype))
    """)
    assert process.stdout == "<class 'numpy.int8'>\n", process.stderr


def test_a_graph_in_debug_mode_prints_each_new_plan(capsys):
    class Doubling(flow.nn.Graph):
        def build(self, x):
            return x * 2

    graph = Doubling()
    graph(flow.ones(1))
    graph.debug(1)
    for size in (1, 2, 2):
        graph(flow.ones(size))
    assert capsys.readouterr().out == f"{graph.plans[0]}\n"


def test_a_state_dict_is_sharded_and_gathered_through_global_view(tmp_path):
    source = """
        import oneflow as flow
        from oneflow.utils.global_view import to_global, to_local

        everyone, pair = flow.env.all_device_placement("cpu"), flow.placement("cpu", [0, 1])
        assert everyone.ranks.tolist() == [0, 1, 2]
        shards = {"weight": flow.full((3, 2), float(rank)), "bias": flow.ones(6)}

        def choose(state, tensor):
            return flow.sbp.broadcast if tensor is state["bias"] else flow.sbp.split(0)

        state = to_global(shards if rank < 2 else None, placement=pair, sbp=choose)
        assert rank == 2 or to_local(state)["weight"].equal(shards["weight"])
        layer = flow.nn.Linear(2, 6).to_global(everyone, flow.sbp.broadcast)
        layer.load_state_dict(state)
        assert layer.weight.to_local()[:, 0].tolist() == [0, 0, 0, 1, 1, 1]
    """
    with Workspace(tmp_path) as workspace:
        process = finish(workspace.launch("--nproc_per_node=3", workspace.script(source)))
    assert process.returncode == 0, process.stderr
