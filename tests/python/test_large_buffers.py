"""A large buffer is not read while nothing writes to it, and every way to write is still seen."""

import ctypes
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.profiler import profile

import shoal
from toy import Toy, plan

VALUES = 1 << 16
# The checks run in steps 0, 1, 2, 4 and 8.
QUIET_STEP = 5


def toy_with_table(table=None):
    toy = Toy()
    toy.model.register_buffer("table", torch.zeros(VALUES) if table is None else table)
    return toy


def engine_at_quiet_step(toy, loss_fn=None):
    engine = toy.engine(plan(steps=50))
    for _ in range(QUIET_STEP):
        engine.step(loss_fn or toy.loss)
    return engine


def writing(toy, write):
    return lambda indices: (write(toy.model, toy.x[indices].sum()), toy.loss(indices))[1]


def raw_floats(tensor):
    return (ctypes.c_float * tensor.numel()).from_address(tensor.data_ptr())


@pytest.mark.skipif(torch.__version__ < (2, 13), reason="older versions cannot watch memory")
def test_shoal_does_not_touch_a_buffer_that_is_only_read():
    toy = toy_with_table()

    def loss_fn(indices):
        return toy.loss(indices) + toy.model.table[indices]

    engine = engine_at_quiet_step(toy, loss_fn)
    with profile(record_shapes=True) as recorded:
        engine.step(loss_fn)
    on_table = {event.name for event in recorded.events() if [VALUES] in event.input_shapes}
    assert "aten::index" in on_table
    assert on_table <= {"aten::index", "aten::as_strided"}


WRITES = {
    "in place": lambda model, data: model.table[7].add_(data),
    ".data": lambda model, data: model.table.data[7:8].copy_(data),
    "out=": lambda model, data: torch.add(model.table.data, data, out=model.table.data),
    "numpy": lambda model, data: model.table.numpy().fill(data.item()),
    "a pointer": lambda model, data: raw_floats(model.table).__setitem__(7, data.item()),
    "replaced": lambda model, data: setattr(model, "table", model.table + data),
    "new .data": lambda model, data: setattr(model.table, "data", model.table + data),
    "running mean": lambda model, data: F.batch_norm(
        data.expand(2, VALUES), model.table, torch.ones(VALUES), training=True
    ),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_between_checks_is_refused_at_once_and_wiped(name):
    toy = toy_with_table()
    engine = engine_at_quiet_step(toy)
    with pytest.raises(shoal.PrivacyError, match="'table' take on statistics"):
        engine.step(writing(toy, WRITES[name]))
    assert not toy.model.table.any()
    assert engine.report().epsilon < float("inf")


@pytest.mark.parametrize("numpy_owns_it", [False, True])
def test_a_write_through_an_older_numpy_array_is_refused(numpy_owns_it):
    table = torch.zeros(VALUES)
    array = table.numpy()
    toy = toy_with_table(torch.from_numpy(array) if numpy_owns_it else table)
    engine = engine_at_quiet_step(toy)
    with pytest.raises(shoal.PrivacyError, match="'table' take on statistics"):
        engine.step(writing(toy, lambda _, data: array.fill(data.item())))
    assert not toy.model.table.any()


def test_a_write_through_an_older_pointer_is_refused_by_the_first_check():
    toy = toy_with_table()
    memory = toy.model.table.untyped_storage()
    floats = raw_floats(toy.model.table)
    toy.model.table.data = torch.tensor([]).set_(memory)

    def write(model, data):
        # Putting the buffer back gives it new memory.
        if model.table.untyped_storage()._cdata == memory._cdata:
            floats[7] = data.item()

    with pytest.raises(shoal.PrivacyError, match="'table' take on statistics"):
        toy.engine().step(writing(toy, write))
    assert not toy.model.table.any()


@pytest.mark.skipif(torch.__version__ < (2, 13), reason="older versions cannot watch memory")
def test_a_write_that_was_missed_is_warned_of_at_the_next_check():
    toy = toy_with_table()
    floats = raw_floats(toy.model.table)
    engine = engine_at_quiet_step(toy)
    floats[7] = 1.0
    with pytest.warns(shoal.PrivacyWarning, match="'table' was changed through a raw pointer"):
        for _ in range(4):
            engine.step(toy.loss)
    assert toy.model.table[7] == 1


def test_a_change_between_steps_is_kept_even_if_another_engine_saw_it_first():
    toy = toy_with_table()
    first, second = engine_at_quiet_step(toy), engine_at_quiet_step(toy)
    toy.model.table.data.fill_(3)
    second.step(toy.loss)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for _ in range(4):
            first.step(writing(toy, lambda model, _: model.table.add_(0)))
    assert toy.model.table.eq(3).all()
