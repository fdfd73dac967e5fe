"""GPU models, their MIG profiles and time slices, and the quota and resource name of each.

A device is named "" for a whole GPU, by its profile for a MIG slice, and `shared-N` for one of N time slices. The
geometry is from NVIDIA's MIG User Guide.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tenants.formats.units import GIB

WHOLE = 2**20  # units in a GPU. A power of two, so that sums of shares are exact as floats too.
SHARED = "shared"
MAX_REPLICAS = 64
GPU_RESOURCE = "nvidia.com/gpu"
DEFAULT_MODEL_LABEL = "nvidia.com/gpu.product"
MIG_PREFIX = "nvidia.com/mig-"
VENDOR_RESOURCES = ("amd.com/gpu", "habana.ai/gaudi", "gpu.intel.com/i915", "gpu.intel.com/xe", "google.com/tpu")
# The node label in which each of those vendors' own labeller names the model.
MODEL_LABELS = {
    "amd.com/gpu": "amd.com/gpu.product-name",
    "habana.ai/gaudi": "habana.ai/product.name",
    "gpu.intel.com/i915": "gpu.intel.com/product",
    "gpu.intel.com/xe": "gpu.intel.com/product",
    "google.com/tpu": "cloud.google.com/gke-tpu-accelerator",
}
# The node labels by which NVIDIA's daemons are given a layout, and say how that went.
LAYOUT_LABELS = ("nvidia.com/mig.config", "nvidia.com/mig.config.state", "nvidia.com/device-plugin.config")


@dataclass(frozen=True)
class Profile:
    """A MIG profile. An instance of it takes `memory_slices` adjacent slices, from one of its `starts`."""

    name: str
    compute_slices: int
    memory_slices: int
    max_per_card: int
    starts: tuple[int, ...]

    @property
    def has_media_engines(self) -> bool:
        """Whether it takes the card's one set of media engines, so that a card holds one such instance at most."""
        return self.name.endswith("+me")


@dataclass(frozen=True)
class Card:
    """A GPU model that supports MIG."""

    name: str
    pattern: str  # finds it in a node's model label
    compute_slices: int
    memory_slices: int
    profiles: tuple[Profile, ...]  # the smallest first
    usable: float  # the least share of a profile's nominal gigabytes that a program can have, taken as GiB

    def profile(self, name: str) -> Profile | None:
        """Returns this card's profile of that name, if any. The same name has other sizes on other models."""
        return next((profile for profile in self.profiles if profile.name == name), None)

    def units(self, profile: Profile) -> int:
        """Returns the quota that an instance costs, in units of which a GPU has `WHOLE`."""
        return WHOLE * profile.memory_slices // self.memory_slices

    def memory_bytes(self, profile: Profile) -> int:
        return int(int(re.findall(r"(\d+)gb", profile.name)[0]) * self.usable * GIB)


def _seven_slice_card(name: str, pattern: str, gigabytes: tuple[int, int, int, int], usable: float) -> Card:
    """Builds a card with seven compute slices. `gigabytes` are the sizes of 1, 2, 4 and 8 memory slices."""
    one, two, four, eight = gigabytes
    profiles = (
        Profile(f"1g.{one}gb", 1, 1, 7, tuple(range(7))),
        Profile(f"1g.{one}gb+me", 1, 1, 1, tuple(range(7))),
        Profile(f"1g.{two}gb", 1, 2, 4, (0, 2, 4, 6)),
        Profile(f"2g.{two}gb", 2, 2, 3, (0, 2, 4)),
        Profile(f"3g.{four}gb", 3, 4, 2, (0, 4)),
        Profile(f"4g.{four}gb", 4, 4, 1, (0,)),
        Profile(f"7g.{eight}gb", 7, 8, 1, (0,)),
    )
    return Card(name, pattern, 7, 8, profiles, usable)


_A30 = (
    Profile("1g.6gb", 1, 1, 4, (0, 1, 2, 3)),
    Profile("1g.6gb+me", 1, 1, 1, (0, 1, 2, 3)),
    Profile("2g.12gb", 2, 2, 2, (0, 2)),
    Profile("2g.12gb+me", 2, 2, 1, (0, 2)),
    Profile("4g.24gb", 4, 4, 1, (0,)),
)
CARDS = (
    Card("A30", r"\bA30\b", 4, 4, _A30, 0.95),
    _seven_slice_card("A100-40GB", r"\bA100\b.*\b40GB\b", (5, 10, 20, 40), 0.95),
    _seven_slice_card("A100-80GB", r"\bA100\b.*\b80GB\b", (10, 20, 40, 80), 0.95),
    _seven_slice_card("H100-NVL", r"\bH100-NVL\b", (12, 24, 47, 94), 0.88),
    _seven_slice_card("H100-80GB", r"\bH100\b", (10, 20, 40, 80), 0.95),
    _seven_slice_card("H200", r"\bH200\b", (18, 35, 71, 141), 0.88),
    _seven_slice_card("B200", r"\bB200\b", (23, 45, 90, 180), 0.88),
)
PROFILE_NAMES = frozenset(profile.name for card in CARDS for profile in card.profiles)


def get_card(model: str) -> Card | None:
    """Returns the card for a model label. It is None without MIG, or if the label names a slice (`single` strategy)."""
    if "-MIG-" in model or model.endswith("-SHARED"):
        return None
    return next((card for card in CARDS if re.search(card.pattern, model, re.IGNORECASE)), None)


def why_illegal(card: Card | None, mix: Mapping[str, int]) -> str:
    """Returns why an empty card cannot be partitioned into these profiles, or "". On an empty card, the sums decide."""
    if card is None:
        return "This GPU model has no MIG."
    profiles = []
    for name, count in mix.items():
        if (profile := card.profile(name)) is None:
            return f"The {card.name} has no profile {name!r}. It has {', '.join(p.name for p in card.profiles)}."
        if count > profile.max_per_card:
            return f"One card holds at most {profile.max_per_card} of {name}."
        profiles += [profile] * count
    if sum(profile.has_media_engines for profile in profiles) > 1:
        return "Only one slice of a card can have its media engines."
    for kind in ("compute", "memory"):
        needed, has = sum(getattr(p, f"{kind}_slices") for p in profiles), getattr(card, f"{kind}_slices")
        if needed > has:
            return f"These need {needed} {kind} slices, and the {card.name} has {has}."
    return ""


def is_accelerator(resource: str, declared: Collection[str] = ()) -> bool:
    """Whether a resource name stands for GPUs or slices of them. `declared` are the names that pools give theirs."""
    return resource in VENDOR_RESOURCES or is_managed_gpu(resource, declared)


def is_managed_gpu(resource: str, declared: Collection[str] = ()) -> bool:
    """Whether only Fairway gives out this resource in teams' namespaces: NVIDIA's GPUs and slices, and the pools' own.

    Another vendor's GPUs are left alone until a pool names them.
    """
    return resource in declared or resource.startswith((GPU_RESOURCE, MIG_PREFIX))


def is_slice(resource: str) -> bool:
    """Whether a resource name stands for MIG instances or time slices."""
    return resource.startswith((MIG_PREFIX, f"{GPU_RESOURCE}."))


def time_slice(replicas: int) -> str:
    return f"{SHARED}-{replicas}"


def time_slice_replicas(device: str) -> int | None:
    """Returns how many time slices share this device's card, or None if it is not a time slice."""
    return int(device.removeprefix(f"{SHARED}-")) if device.startswith(f"{SHARED}-") else None


def device_units(model: str, device: str) -> int:
    """Returns the quota that a device costs, which is its share of the card's memory.

    An unknown one costs a whole card.
    """
    if replicas := time_slice_replicas(device):
        return WHOLE // replicas
    card = get_card(model)
    profile = card.profile(device) if card else None
    return card.units(profile) if card and profile else WHOLE


def resource_for_device(device: str) -> str:
    """Returns a device's resource name, under the `mixed` MIG strategy and with time slices renamed."""
    if device.startswith(SHARED):
        return f"{GPU_RESOURCE}.{SHARED}"
    return MIG_PREFIX + device.replace("+", ".") if device else GPU_RESOURCE


def device_for_resource(resource: str) -> str | None:
    """Returns the device for a resource name, or None if Fairway does not allocate it. Any time slice is `shared`."""
    return _DEVICES.get(resource)


_DEVICES = {resource_for_device(device): device for device in ("", SHARED, *PROFILE_NAMES)}


def device_noun(device: str, count: float = 1) -> str:
    name = "time slice" if device.startswith(SHARED) else f"{device} slice" if device else "GPU"
    return name + "s" * (count != 1)


def format_device_count(count: int, device: str) -> str:
    """Formats a count of devices, such as `8 GPUs` or `2 × 1g.10gb slices`."""
    noun = device_noun(device, count)
    return f"{count} × {noun}" if noun[0].isdigit() else f"{count} {noun}"


def round_gpus(gpus: float) -> float:
    """Rounds a GPU count for display: to three places, and to an int where it is whole."""
    rounded = round(gpus, 3)
    return int(rounded) if rounded == int(rounded) else rounded
