"""A tensor that `multiprocessing` sends is shared, as in PyTorch."""

import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np

import oneflow as flow

TRAINING = """
import multiprocessing

def train(index, model):
    model(flow.ones(2)).sum().backward()
    flow.optim.SGD(model.parameters(), 1).step()

def serve(tasks, results):
    train(0, tasks.get())
    results.put(flow.arange(3))

if __name__ == "__main__":
    model = flow.nn.Linear(2, 1, bias=False)
    flow.nn.init.zeros_(model.weight)
    tasks, results = multiprocessing.Queue(), multiprocessing.Queue()
    server = multiprocessing.Process(target=serve, args=(tasks, results))
    server.start()
    tasks.put(model)
    server.join()
    print(model.weight.tolist(), results.get().tolist())

    for method in ("spawn", "forkserver"):
        model = flow.nn.Linear(2, 1, bias=False)
        flow.nn.init.zeros_(model.weight)
        model.weight.data_ptr()
        flow.multiprocessing.start_processes(train, (model,), start_method=method)
        print(model.weight.tolist())
"""


def test_a_child_trains_the_model_and_its_results_outlive_it(run_script):
    result = run_script(TRAINING)
    assert result.stdout == "[[-1.0, -1.0]] [0, 1, 2]\n" + "[[-1.0, -1.0]]\n" * 2, result.stderr


class Tagged(flow.Tensor):
    pass


def sent(value):
    return pickle.loads(ForkingPickler.dumps(value))


def test_views_subclasses_and_arrays_are_shared():
    base, tagged = flow.zeros(2, 3), flow.zeros(2).as_subclass(Tagged)
    tagged.tag = "kept"
    array, borrowed = base.numpy(), flow.from_numpy(np.zeros(2))
    row, column, other, last = sent([base[1], base[:, 0], tagged, borrowed])
    for each in (row, column, other, last):
        each.add_(1)
    assert base.tolist() == [[1, 0, 0], [2, 1, 1]] and base.is_shared()
    assert (type(other), other.tag, tagged.tolist()) == (Tagged, "kept", [1, 1])
    assert borrowed.tolist() == [1, 1]
    assert array.shape == (2, 3) and not array.any()


def test_a_dropped_tensor_arrives_though_its_descriptor_is_used_again():
    message = ForkingPickler.dumps(flow.nn.Parameter(flow.ones(3)))
    others = [flow.zeros(3).share_memory_() for _ in range(3)]
    arrived = pickle.loads(message)
    assert arrived.tolist() == [1, 1, 1] and arrived.requires_grad and others


def test_what_has_no_memory_to_share_is_sent_by_value(device):
    lazy, empty, placed = sent(
        [
            flow.nn.LazyLinear(2),
            flow.ones(0, 2),
            flow.ones(2, device=device),
        ]
    )
    assert lazy(flow.ones(3)).shape == (2,) and empty.shape == (0, 2)
    assert placed.device.type == device and placed.tolist() == [1, 1]


MANY = """
import pickle, resource, warnings
from multiprocessing.reduction import ForkingPickler

resource.setrlimit(resource.RLIMIT_NOFILE, (64, 400))
for count in (90, 600):
    tensors = [flow.tensor(number) for number in range(count)]
    with warnings.catch_warnings(record=True) as caught:
        copies = pickle.loads(ForkingPickler.dumps(tensors))
    assert [each.item() for each in copies] == list(range(count))
    print(all(each.is_shared() for each in copies), bool(caught))
"""


def test_many_tensors_do_not_use_up_the_descriptors(run_script):
    result = run_script(MANY)
    assert result.stdout == "True False\nFalse True\n", result.stderr
