"""The parts that we use of XLA's C interface for foreign calls, `xla/ffi/api/c_api.h`."""

from ctypes import Structure, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

VERSION = 0, 3
METADATA_EXTENSION = 1


def _struct(name: str, **fields: Any) -> Any:
    """Nearly every struct begins with its size and a list of extensions."""
    head = {"struct_size": c_size_t, "extension_start": c_void_p}
    return type(name, (Structure,), {"_fields_": list((head | fields).items())})


def _pointers(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), c_void_p)


Version = _struct("Api_Version", major_version=c_int32, minor_version=c_int32)
Buffer = _struct("Buffer", dtype=c_int32, data=c_void_p)
Args = _struct("Args", size=c_int64, **_pointers("types args"))
Rets = _struct("Rets", size=c_int64, **_pointers("types rets"))
CallFrame = _struct("CallFrame", **_pointers("api ctx"), stage=c_int32, args=Args, rets=Rets)
ScheduleArgs = _struct("ThreadPool_Schedule_Args", **_pointers("ctx task data"))
Api = _struct(
    "Api",
    api_version=Version,
    **_pointers("""internal_api Error_Create Error_GetDetails Error_Destroy Handler_Register
        Stream_Get Type_Register InvokeContext_Get State_Set State_Get DeviceMemory_Allocate
        DeviceMemory_Free ThreadPool_Schedule"""),
)


class Metadata(Structure):
    _fields_ = (("struct_size", c_size_t), ("api_version", Version), ("traits", c_int32))


class MetadataExtension(Structure):
    _fields_ = (
        ("struct_size", c_size_t), ("type", c_int32), ("next", c_void_p), ("metadata", c_void_p),
    )  # fmt: skip
