"""Offers, instances and charges as the API shows them."""

import time

from sandbox.machines.sshd import LOOPBACK
from sandbox.vast.cloud import VastCloud
from sandbox.vast.filters import Row
from sandbox.vast.hosts import DAY
from sandbox.vast.instance import Instance
from sandbox.vast.offer import Offer

_CORES_A_GPU = 16
_RAM_MB_A_GPU = 96_000


def _hardware(cloud: VastCloud, offer: Offer, gpu_price: float, disk_gb: float) -> Row:
    """The fields that an offer and an instance share."""
    host, card, count = offer.host, offer.host.card, offer.gpu_count
    storage, flops = offer.storage_price(disk_gb), card.tflops * count
    total = gpu_price + storage
    return {
        "machine_id": host.id,
        "host_id": 50_000 + host.id,
        "hosting_type": int(host.datacenter),
        "verification": "verified" if host.verified else "unverified",
        "reliability2": host.reliability,
        "geolocation": host.geolocation,
        "public_ipaddr": LOOPBACK,
        "static_ip": host.datacenter,
        "direct_port_count": host.direct_ports,
        "end_date": offer.end_date + cloud.scenario.clock_ahead_seconds,
        "duration": offer.end_date - time.time(),
        "gpu_name": host.gpu_name,
        "gpu_arch": "nvidia",
        "num_gpus": count,
        "gpu_frac": count / host.gpus,
        "gpu_ram": card.memory_mib,
        "gpu_mem_bw": 900.0,
        "compute_cap": card.compute_cap,
        "cuda_max_good": host.cuda,
        "driver_version": "580.65.06" if host.cuda >= 13 else "570.86.15" if host.cuda >= 12 else "470.256.02",
        "total_flops": flops,
        "dlperf": flops,
        "dlperf_per_dphtotal": flops / total,
        "flops_per_dphtotal": flops / total,
        "score": flops / total * host.reliability,
        "bw_nvlink": 0.0,
        "pci_gen": 4.0,
        "pcie_bw": 24.0,
        "mobo_name": "H12DSG-O-CPU",
        "os_version": "22.04",
        "cpu_arch": "amd64",
        "cpu_name": "AMD EPYC 7763 64-Core Processor",
        # These two are the whole host's.
        "cpu_cores": _CORES_A_GPU * host.gpus,
        "cpu_ram": _RAM_MB_A_GPU * host.gpus,
        "cpu_cores_effective": float(_CORES_A_GPU * count),
        "disk_bw": 2500.0,
        "inet_down": host.inet_down,
        "inet_up": host.inet_up,
        "inet_down_cost": host.inet_down_cost,
        "inet_up_cost": host.inet_up_cost,
        "internet_down_cost_per_tb": host.inet_down_cost * 1024,
        "internet_up_cost_per_tb": host.inet_up_cost * 1024,
        "storage_cost": host.storage_cost,
        "storage_total_cost": storage,
        "min_bid": cloud.min_bid(offer),
        "dph_base": gpu_price,
        "dph_total": total,
        "search": _prices(gpu_price, storage),
    }


def _prices(gpus: float, disk: float) -> Row:
    totals = {"totalHour": gpus + disk, "discountTotalHour": 0, "discountedTotalPerHour": gpus + disk}
    return {"gpuCostPerHour": gpus, "diskHour": disk, **totals}


def offer_row(cloud: VastCloud, offer: Offer, *, is_bid: bool, disk_gb: float) -> Row:
    host = offer.host
    return _hardware(cloud, offer, cloud.min_bid(offer) if is_bid else offer.price, disk_gb) | {
        "id": offer.id,
        "ask_contract_id": offer.id,
        "bundle_id": offer.id,
        "is_bid": is_bid,
        "rentable": cloud.has_room(offer),
        "rented": False,
        "external": None,
        "reliability": host.reliability,
        "disk_space": host.disk_gb,
        "gpu_total_ram": host.card.memory_mib * offer.gpu_count,
        "gpu_display_active": False,
        "gpu_max_power": 450.0,
        "gpu_max_temp": 60.0,
        "cpu_ghz": 2.45,
        "has_avx": 1,
        "vms_enabled": False,
        "cluster_id": None,
        "resource_type": "gpu",
    }


def searched_columns(row: Row) -> Row:
    """What a filter sees, which is not always what the reply shows."""
    return row | {
        "verified": row["verification"] == "verified",
        "datacenter": row["hosting_type"] == 1,
        "external": False,
        "geolocation": row["geolocation"][-2:],
        "ubuntu_version": row["os_version"],
    }


def instance_row(cloud: VastCloud, instance: Instance) -> Row:
    order = instance.order
    # An outbid instance reads like one that its renter stopped.
    intended = "running" if instance.should_run and not instance.outbid else "stopped"
    row = _hardware(cloud, instance.offer, instance.gpu_price, order.disk) | {
        "id": instance.number,
        "label": instance.label,
        "actual_status": "offline" if instance.offline else instance.actual_status,
        "intended_status": intended,
        "next_state": intended,
        "cur_state": "running" if instance.has_gpus else "stopped",
        "status_msg": instance.status_msg,
        "start_date": instance.created_at + cloud.scenario.clock_ahead_seconds,
        "is_bid": order.price is not None,
        "image_uuid": order.image,
        "image_args": order.args,
        "image_runtype": order.runtype,
        "extra_env": [list(pair) for pair in order.env.items()],
        "onstart": order.onstart or None,
        "disk_space": order.disk,
        "gpu_totalram": instance.offer.host.card.memory_mib * instance.offer.gpu_count,
        "gpu_util": cloud.site.scenario.machines.gpu_utilization if instance.actual_status == "running" else None,
        "public_ipaddr": f"{LOOPBACK}\n",
        "ssh_host": LOOPBACK if instance.port else None,
        "ssh_port": instance.port or None,
        "instance": _prices(instance.gpu_price * instance.is_billing_gpus, instance.storage_price),
    }
    if instance.actual_status == "running" and instance.has_direct_port:
        row["ports"] = {
            "22/tcp": [{"HostIp": address, "HostPort": str(instance.port)} for address in ("0.0.0.0", "::")]
        }
    return row


def charge_row(instance: Instance, since: float, until: float) -> Row:
    days = {
        "start": int(max(since, instance.created_at) // DAY * DAY),
        "end": int(min(until, time.time()) // DAY * DAY),
    }
    amounts = dict(zip(("gpu", "disk"), instance.charges(since, until), strict=True))
    return days | {
        "type": "instance",
        "source": f"instance-{instance.id}",
        "description": f"Instance {instance.id} Charges",
        "amount": sum(amounts.values()),
        "metadata": {"label": instance.label},
        "items": [
            days | {"type": kind, "source": None, "description": kind, "amount": amount, "metadata": {}, "items": []}
            for kind, amount in amounts.items()
        ],
    }
