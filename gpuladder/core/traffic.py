"""What a job is expected to move to and from its machine, by which offers are compared."""

from typing import Literal

from gpuladder.core.records import Record


class Bucket(Record):
    """The other end of a transfer, as far as prices depend on it."""

    # Amazon's own S3, or Cloud Storage. Any other service, a web server and this computer are "other". A "folder"
    # is one that the machine has mounted.
    provider: Literal["s3", "gs", "other", "folder"] = "other"
    # Empty where it is not known.
    region: str = ""

    @property
    def price_per_gib_read(self) -> float:
        """What its provider charges for a read from the internet, at the first tier."""
        return {"s3": 0.09, "gs": 0.12}.get(self.provider, 0)


class Download(Record):
    bucket: Bucket
    gib: float


class ExpectedTraffic(Record):
    # Where outputs and checkpoints go. Unset, as far as the settings tell.
    store: Bucket | None = None
    inputs: tuple[Download, ...] = ()
