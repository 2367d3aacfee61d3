"""An offer: some of one host's GPUs."""

from dataclasses import dataclass

from sandbox.vast.hosts import Host

HOURS_A_MONTH = 720


@dataclass(frozen=True)
class Offer:
    host: Host
    gpu_count: int
    end_date: float

    @property
    def id(self) -> int:
        return self.host.id * 100 + self.gpu_count

    @property
    def price(self) -> float:
        return round(self.host.gpu_price * self.gpu_count, 6)

    @property
    def min_bid(self) -> float:
        return round(self.host.gpu_min_bid * self.gpu_count, 6)

    def storage_price(self, disk_gb: float) -> float:
        return self.host.storage_cost * disk_gb / HOURS_A_MONTH


def offers_of(host: Host, listed_at: float) -> list[Offer]:
    copies = [host.model_copy(update={"id": host.id + number}) for number in range(host.copies)]
    counts = [count for count in (1, 2, 4, 8, 16) if count <= host.gpus]
    return [Offer(copy, count, listed_at + host.ends_in_seconds) for copy in copies for count in counts]
