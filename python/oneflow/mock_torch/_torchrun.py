"""`torch.distributed.run` as a library, through which `accelerate launch` starts its ranks."""

import argparse
import sys

_VALUES = ("nproc_per_node", "nnodes", "node_rank", "master_addr", "master_port", "max_restarts")
_SWITCHES = ("standalone", "module", "no_python")


def get_args_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    for name in (*_VALUES, *_SWITCHES, "rdzv_endpoint"):
        spellings = dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"])
        parser.add_argument(*spellings, action="store_true" if name in _SWITCHES else "store")
    parser.add_argument("training_script")
    parser.add_argument("training_script_args", nargs=argparse.REMAINDER)
    return parser


def run(args: argparse.Namespace) -> None:
    """Runs the job with oneflow's launcher, and exits with its status if it fails."""
    from oneflow.distributed.launch import main

    given = dict(vars(args))
    if args.rdzv_endpoint:
        given["master_addr"], _, given["master_port"] = args.rdzv_endpoint.rpartition(":")
    options = [f"--{name}={given[name]}" for name in _VALUES if given[name] is not None]
    options += [f"--{name}" for name in _SWITCHES if given[name]]
    if status := main([*options, "--", args.training_script, *args.training_script_args]):
        sys.exit(status)
