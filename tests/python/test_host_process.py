"""What an engine does to the process around it: signals, the dispatcher and the allocator."""

import faulthandler
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

import shoal
from toy import Toy, plan


@contextmanager
def handling(number, handler):
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


class SignalledSgd(torch.optim.SGD):
    """Raises signals when half of the parameters are updated."""

    def __init__(self, parameters, signals):
        super().__init__(parameters, lr=0.5)
        self.signals = signals

    @torch.no_grad()
    def step(self):
        for position, parameter in enumerate(self.param_groups[0]["params"]):
            for number in self.signals if position == 2 else ():
                signal.raise_signal(number)
            parameter.add_(parameter.grad, alpha=-0.5)


def signalled(*signals):
    return Toy(lambda parameters: SignalledSgd(parameters, signals))


def test_handlers_are_untouched_outside_the_update(tmp_path):
    toy, seen = Toy(), []
    engine = toy.engine()

    def look(*_):
        seen.append(signal.getsignal(signal.SIGINT))

    toy.optimizer.register_state_dict_pre_hook(look)
    toy.optimizer.register_load_state_dict_pre_hook(look)
    engine.step(lambda indices: look() or toy.loss(indices))
    engine.save(tmp_path / "checkpoint")
    toy.engine().load(tmp_path / "checkpoint", assume_no_lost_steps=True)
    look()
    assert set(seen) == {signal.default_int_handler}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_handler_that_exits_waits_for_the_update_and_can_save(number, tmp_path):
    toy = signalled(number)
    engine = toy.engine(plan(steps=1))

    def save_and_exit(*_):
        engine.save(tmp_path / "checkpoint")
        sys.exit()

    with handling(number, save_and_exit):
        with pytest.raises(SystemExit):
            engine.step(toy.loss)
        assert signal.getsignal(number) is save_and_exit
    resumed = signalled()
    resumed.engine(plan(steps=1)).load(tmp_path / "checkpoint", assume_no_lost_steps=True)
    assert torch.equal(resumed.weights(), Toy().trained(plan(steps=1)))


def test_every_held_handler_runs_even_if_one_raises():
    toy, ran = signalled(signal.SIGINT, signal.SIGUSR1), []
    with handling(signal.SIGUSR1, lambda *_: ran.append(1)), pytest.raises(KeyboardInterrupt):
        toy.engine().step(toy.loss)
    assert ran == [1]


def test_a_second_ctrl_c_does_not_wait():
    toy = signalled(signal.SIGINT, signal.SIGINT)
    last = toy.model[2].bias.detach().clone()
    with pytest.raises(KeyboardInterrupt):
        toy.engine().step(toy.loss)
    assert torch.equal(toy.model[2].bias, last)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_native_handler_on_top_of_a_python_one_survives_a_step(tmp_path):
    toy, ran = Toy(), []
    with handling(signal.SIGUSR1, lambda *_: ran.append(1)), open(tmp_path / "dump", "w") as dump:
        faulthandler.register(signal.SIGUSR1, dump, chain=True)
        try:
            toy.engine().step(toy.loss)
            signal.raise_signal(signal.SIGUSR1)
        finally:
            faulthandler.unregister(signal.SIGUSR1)
    assert ran == [1]
    assert Path(__file__).name in (tmp_path / "dump").read_text()


def test_ctrl_c_while_the_buffers_are_put_back_leaves_no_data_in_them():
    toy, interrupts = Toy(), []

    class InterruptedOnce(dict):
        def items(self):
            if interrupts:
                signal.raise_signal(interrupts.pop())
            return super().items()

    toy.model._buffers = InterruptedOnce(seen=torch.zeros(5))

    def loss_fn(indices):
        toy.model.seen.add_(toy.x[indices].sum(0))
        losses = toy.loss(indices)
        interrupts.append(signal.SIGINT)
        return losses

    with pytest.raises(KeyboardInterrupt):
        toy.engine().step(loss_fn)
    assert not toy.model.seen.any()


def test_a_dispatch_key_that_another_library_holds_is_a_clear_error():
    program = """
import torch, toy
other = torch.library.Library("_", "IMPL")
other.fallback(torch.library.fallthrough_kernel, "TESTING_ONLY_GenericMode")
toy.Toy().engine()
"""
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=Path(__file__).parent, capture_output=True, text=True
    )
    assert "shoal.PrivacyError: shoal checks the model through" in result.stderr
    assert "another library in this process has registered a fallback" in result.stderr


def test_the_libraries_leave_the_allocator_alone():
    shoal.Engine  # noqa: B018 - loads the libraries
    maps = Path("/proc/self/maps").read_text().split()
    libraries = {word for word in maps if Path(word).name.startswith("libshoal")}
    assert len(libraries) == 2
    for library in libraries:
        imported = subprocess.check_output(["nm", "-Du", library], text=True).split()
        names = {symbol.partition("@")[0] for symbol in imported}
        assert "memcpy" in names
        assert not names & {"brk", "sbrk", "malloc_trim", "mallopt"}
