"""A second torch device, "sim:1", whose tensors are computed on the CPU.

It refuses what a GPU would: mixing devices, reading its memory from numpy, a generator of another
device, and what Apple's MPS lacks. It says nothing of kernels, memory or speed. Importing it
changes torch for good, so it needs a process of its own.
"""

import contextlib

import safetensors.torch
import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
NOT_ON_MPS = {aten._linalg_eigh, aten.special_log_ndtr}
COPIES = {aten.copy_, aten._foreach_copy_, aten._to_copy, aten._has_compatible_shallow_copy_type}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
FACTORIES = [
    *(aten.empty.memory_format, aten.empty_strided.default, aten.scalar_tensor.default),
    *(aten.zeros.default, aten.ones.default, aten.full.default, aten.eye.default, aten.eye.m),
    *(aten.arange.default, aten.arange.start, aten.arange.start_step),
    *(aten.linspace.default, aten.logspace.default, aten.randperm.default),
    *(aten.rand.default, aten.rand.generator, aten.randn.default, aten.randn.generator),
]
computed = set()  # the operations that have run on the device


class Backend(backend_registration._DummyBackendModule):
    """What `torch.cuda` is to CUDA. The device shares the CPU's random stream."""

    _initialized = True
    device = staticmethod(contextlib.nullcontext)

    def device_count(self):
        return 2

    def get_amp_supported_dtype(self):
        return [torch.bfloat16]

    def get_rng_state(self, device):
        return torch.get_rng_state()

    def set_rng_state(self, state, device):
        torch.set_rng_state(state)


class Generator(torch.Generator):
    on_device: dict[int, bool] = {}  # noqa: RUF012

    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.on_device[self._cdata] = torch.device(device).type == "sim"


class Simulated(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        if values.dtype == torch.float64:
            raise TypeError("MPS has no float64")
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            values.shape,
            values.stride(),
            values.storage_offset(),
            dtype=values.dtype,
            device="sim:1",
        )
        tensor.on_cpu = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return compute(operation, args, kwargs or {})

    def __deepcopy__(self, memo):
        clone = self.detach().clone()
        is_parameter = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(clone, self.requires_grad) if is_parameter else clone

    def __repr__(self):
        return f"Simulated({self.on_cpu})"

    def tolist(self):
        return self.on_cpu.tolist()


def check(operation, args, leaves):
    tensors = [each for each in leaves if isinstance(each, torch.Tensor)]
    if operation.overloadpacket in INDEXING:  # Indices may stay on the CPU.
        tensors = [args[0], *args[2:3], *(each for each in args[1] if isinstance(each, Simulated))]
    devices = {each.device for each in tensors if each.dim() or isinstance(each, Simulated)}
    if len(devices) > 1 and operation.overloadpacket not in COPIES:
        raise RuntimeError(f"{operation}: expected one device, but found {devices}")
    if operation.overloadpacket in NOT_ON_MPS:
        raise NotImplementedError(f"{operation} has no MPS kernel")
    for each in leaves:
        if isinstance(each, Generator.__base__) and not Generator.on_device.get(each._cdata):
            raise RuntimeError(f"{operation}: the generator is not on the device")


def compute(operation, args, kwargs):
    def to_cpu(each):
        if isinstance(each, torch.device):
            return torch.device("cpu")
        return each.on_cpu if isinstance(each, Simulated) else each

    leaves = tree_leaves((args, kwargs))
    check(operation, args, leaves)
    inputs = [each for each in leaves if isinstance(each, Simulated)]
    device = kwargs.get("device") or inputs[0].device
    result = operation(*tree_map(to_cpu, args), **tree_map(to_cpu, kwargs))
    if operation is aten.copy_.default:
        return args[0]
    if device.type != "sim" or result is None:
        return result
    computed.add(operation.overloadpacket)
    result = tree_map(lambda x: Simulated(x) if isinstance(x, torch.Tensor) else x, result)
    return return_and_correct_aliasing(operation, args, kwargs, result) if inputs else result


def upload(source, target, non_blocking=False):
    target.on_cpu.copy_(source)
    return target


def save(tensors, *arguments, save=safetensors.torch.save, **options):
    """safetensors copies a real GPU's tensors itself, but finds no memory behind these."""
    return save({name: tensor.cpu() for name, tensor in tensors.items()}, *arguments, **options)


backend_registration._setup_privateuseone_for_python_backend("sim", Backend())
torch.autograd.set_multithreading_enabled(False)
torch.__future__.set_swap_module_params_on_conversion(True)
torch.Generator, safetensors.torch.save = Generator, save
kernels = torch.library.Library("aten", "IMPL")
kernels.impl("_copy_from", upload, "PrivateUse1")
for factory in FACTORIES:
    kernels.impl(factory, lambda *a, make=factory, **k: compute(make, a, k), "PrivateUse1")
