"""Faults that last for an `async with`."""

from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, NoReturn, TypeVar

from emu.base.errors import UsageError
from emu.scenario.emulation import Emulation

T = TypeVar("T")


class Block(Generic[T]):
    """Used in any other way than by `async with`, it would do nothing, so it says so."""

    def __init__(self, emulation: Emulation, name: str, inner: AbstractAsyncContextManager[T]) -> None:
        self._emulation, self._inner = emulation, inner
        self._misuse = f"net.{name}(...) acts only as a block: write `async with net.{name}(...):`"
        emulation.blocks_not_entered.append(self._misuse)

    async def __aenter__(self) -> T:
        self._emulation.blocks_not_entered.remove(self._misuse)
        return await self._inner.__aenter__()

    async def __aexit__(self, *outcome: Any) -> bool | None:
        return await self._inner.__aexit__(*outcome)

    def __enter__(self) -> NoReturn:
        raise UsageError(self._misuse)

    __await__ = __enter__

    def __exit__(self, *outcome: object) -> None:
        """`with` looks for this before it calls `__enter__`."""
