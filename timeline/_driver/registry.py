"""Facts from Khronos's registry, for a device of Vulkan 1.3. `make registry` writes the data.

A *need* is a list of alternatives, of which a device must have one. Each is a feature, an
extension, or `property&bits` for a property of the GPU. An empty list is always met.
"""

import json
import os
from typing import NamedTuple


class FeatureStruct(NamedTuple):
    type: int  # its `sType`, or 0 where the extension alone gives the feature
    extensions: tuple[str, ...]  # any one of these brings it. Those of core Vulkan have none.
    features: tuple[str, ...]


with open(os.path.join(os.path.dirname(__file__), "registry.json"), encoding="utf-8") as _file:
    _TABLES = json.load(_file)

STRUCTS = [FeatureStruct(kind, tuple(e), tuple(names)) for kind, e, names in _TABLES["structs"]]
HOMES: dict[str, list[FeatureStruct]] = {}  # the structs that have each feature, the best first
for _struct in STRUCTS:
    for _name in _struct.features:
        HOMES.setdefault(_name, []).append(_struct)

# By extension: the lists of other extensions of which it needs any one list.
DEPENDENCIES: dict[str, list[list[str]]] = _TABLES["dependencies"]
INSTANCE_EXTENSIONS: list[str] = _TABLES["instance_extensions"]  # among those dependencies
IMPLIED: dict[str, list[str]] = _TABLES["implied"]  # features that must be on beside a name
MAIN_FEATURES: dict[str, list[str]] = _TABLES["main_features"]  # that an extension always has
SPIRV_EXTENSIONS: dict[str, list[str]] = _TABLES["spirv_extensions"]  # the need of each
# By number, as text: the name, and then the need.
CAPABILITIES: dict[str, list[str]] = _TABLES["capabilities"]
ENUMS: dict[str, dict[str, list[str]]] = _TABLES["enums"]  # the needs of extensions' values
# By `vkCmd*` and by the index of a pointer among the method's parameters: how many items the driver
# reads, as an expression in which `{0}` is the first parameter, and whether it may be null.
POINTERS: dict[str, dict[str, tuple[str, bool]]] = _TABLES["pointers"]
