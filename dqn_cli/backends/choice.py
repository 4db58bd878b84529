"""What `backend`, `device`, `precision` and `threads` become on this machine."""

from dqn_cli.backends.compiled.backend import CompiledBackend
from dqn_cli.backends.compute import Compute, choose_device, has_native_bfloat16
from dqn_cli.backends.eager import EagerBackend
from dqn_cli.backends.threaded import ThreadedBackend
from dqn_cli.config.schema import Config
from dqn_cli.core import hardware
from dqn_cli.core.spec import EnvSpec
from dqn_cli.networks.network import count_parameters

# The first that supports a run gets it, counting from the one that the config asks for.
BACKENDS: dict[str, type[EagerBackend]] = {
    "compiled": CompiledBackend,
    "threaded": ThreadedBackend,
    "eager": EagerBackend,
}
# A batch of a few dozen images cannot keep more threads than this busy.
MAX_AUTO_THREADS = 8


def choose_compute(config: Config, spec: EnvSpec) -> Compute:
    network, device, names = config.network, choose_device(config.device), list(BACKENDS)
    candidates = names if config.backend == "auto" else names[names.index(config.backend) :]
    backend = next(name for name in candidates if BACKENDS[name].supports(config, spec, device))
    if config.precision == "auto":
        gains = network.is_large and not network.has_custom_torso and backend != "compiled"
        bfloat16 = gains and has_native_bfloat16(device)
    else:
        bfloat16 = config.precision == "bf16"
    if config.threads != "auto":
        threads = config.threads
    elif device.type == "cpu" and (
        network.is_large or count_parameters(network, spec) >= BACKENDS[backend].MIN_PARAMETERS_FOR_THREADS
    ):
        threads = min(hardware.physical_cores(), MAX_AUTO_THREADS)
    else:
        threads = 1
    return Compute(device, bfloat16, min(threads, hardware.usable_cores()), backend)
