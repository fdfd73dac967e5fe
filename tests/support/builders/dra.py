"""ResourceSlices and DeviceClasses in the shape in which NVIDIA's DRA driver publishes them."""

from tenants.hardware.accelerators import get_card

DRIVER = "gpu.nvidia.com"
PRODUCT = "H100 80GB"
CARD_MIB = 81152
PROFILES = {"1g.10gb": 9984, "3g.40gb": 40448}  # MiB


def device_classes():
    for kind in ("gpu", "mig"):
        test = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == '{kind}'"
        yield {"metadata": {"name": f"{kind}.nvidia.com"}, "spec": {"selectors": [{"cel": {"expression": test}}]}}


def slices(node, cards, *, dynamic=False, generation=1, product=PRODUCT):
    """Returns one ResourceSlice for each card. The even cards are on one NUMA node, and the odd ones on the other."""
    pool = {"name": node, "generation": generation, "resourceSliceCount": cards}
    return [
        {
            "metadata": {"name": f"{node}-{generation}-{index}"},
            "spec": {"driver": DRIVER, "nodeName": node, "pool": pool, **_card(node, index, dynamic, product)},
        }
        for index in range(cards)
    ]


def _card(node, index, dynamic, product):
    name, uuid = f"gpu-{index}", f"GPU-{node}-{index}"

    def device(suffix, mebibytes, memory_slices, **attributes):
        attributes = {key: {"string": text} for key, text in {"productName": product, **attributes}.items()}
        counters = {"memory": {"value": f"{mebibytes}Mi"}} | {
            f"memory-slice-{n}": {"value": "1"} for n in memory_slices
        }
        return {
            "name": name + suffix,
            "attributes": attributes | {"resource.kubernetes.io/numaNode": {"int": index % 2}},
            "capacity": {"memory": counters["memory"]},
            **({"consumesCounters": [{"counterSet": name, "counters": counters}]} if dynamic else {}),
        }

    whole = device("", CARD_MIB, range(8), type="gpu", uuid=uuid)
    if not dynamic:
        return {"devices": [whole]}
    parts = [
        device(
            f"-mig-{profile.name.replace('.', '')}-{start}",
            PROFILES[profile.name],
            range(start, start + profile.memory_slices),
            type="mig",
            profile=profile.name,
            parentUUID=uuid,
        )
        for profile in map(get_card("H100").profile, PROFILES)
        for start in profile.starts
    ]
    counters = whole["consumesCounters"][0]["counters"]
    return {"devices": [whole, *parts], "sharedCounters": [{"name": name, "counters": counters}]}
