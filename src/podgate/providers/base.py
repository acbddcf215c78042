"""What every provider can do, in podgate's words. A reply's other fields are dropped here, since some are secrets."""

import abc
from dataclasses import dataclass
from typing import ClassVar, Literal

from pydantic import BaseModel

from podgate.agent.idle import SelfStop
from podgate.errors import PodgateError

State = Literal["booting", "running", "stopped", "failed", "ending"]


class Offer(BaseModel):
    provider: str
    id: str  # What `create` needs to find it again.
    gpu: str
    gpus: int
    memory_gb: float | None  # Of each GPU.
    price_per_hour: float  # In USD, for the machine with its disk. For a spot offer, the bid.
    stopped_per_hour: float = 0  # What its disk costs while it is stopped.
    spot: bool = False
    where: str = ""  # The tier or region.


@dataclass(frozen=True)
class Machine:
    id: str
    name: str
    state: State  # `ending` is not yet gone, and may still bill.
    price_per_hour: float | None = None  # While it runs. None if the provider does not say.
    host: str | None = None  # None until SSH can be tried.
    port: int | None = None  # None where the provider leaves it at 22.
    user: str = "root"
    detail: str = ""  # The provider's own word for its state.


class Refused(PodgateError):
    """The provider has answered, and has surely done nothing."""


class OfferGone(Refused):
    """There is no capacity for that offer, or to start that machine again."""


class Unsure(PodgateError):
    """There was no answer, or one that does not say. The provider may have done it."""


class Provider(abc.ABC):
    """A call that is safe to repeat is repeated while it fails in passing. `create` is sent once, unless it was throttled.

    The defaults are the careful ones.
    """

    name: ClassVar[str]
    key_variable: ClassVar[str]
    default_url: ClassVar[str]
    workspace: ClassVar[str]  # On its machines. A stop keeps at least this.
    can_stop: ClassVar[bool] = False  # And keep the disk.
    has_spot: ClassVar[bool] = False

    def __init__(
        self, key: str, url: str | None = None, image: str | None = None, cloud: str | None = None
    ) -> None:
        """`image` and `cloud` replace the provider's own choice of image and tier."""
        self._key, self.url, self.image, self.cloud = key, (url or self.default_url).rstrip("/"), image, cloud

    @abc.abstractmethod
    def gpu_names(self) -> list[str]:
        """All that it knows of, also those of which none is free."""

    @abc.abstractmethod
    def offers(
        self, gpus: int, disk_gb: int, spot: bool = False, names: list[str] | None = None
    ) -> list[Offer]:
        """What can be rented now, with a driver that podgate's torch runs on. `names` are some of `gpu_names`."""

    @abc.abstractmethod
    def create(self, offer: Offer, name: str, public_key: str, disk_gb: int) -> str:
        """Returns the machine's id. If it raises `Refused`, there is no machine; if `Unsure`, look for `name`."""

    def authorize(self, machine: str, public_key: str) -> None:  # noqa: B027
        """Where `create` cannot carry the key. It is called for each new or adopted machine, and may be repeated."""

    @abc.abstractmethod
    def machines(self) -> list[Machine]:
        """The whole account's, from every page, without those that are gone."""

    @abc.abstractmethod
    def machine(self, machine: str) -> Machine | None:
        """None only if the provider says that it is gone."""

    @abc.abstractmethod
    def terminate(self, machine: str) -> None:
        """Ask for it. One that is gone already is no error. Only `machine` can say that it has happened."""

    def stop(self, machine: str) -> None:
        """One that is stopped already is no error."""
        raise NotImplementedError

    def start(self, machine: str) -> None:
        """One that runs already is no error."""
        raise NotImplementedError

    def self_stop(self) -> SelfStop | None:
        """How a machine stops itself, with the key that the provider gives it for that."""
        return None
