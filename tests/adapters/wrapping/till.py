"""Tools that write to a file, so that a test sees the writes of every process."""

import os
import signal
from pathlib import Path

import handoffs as hf


class Till:
    def __init__(self, folder, dies=False, **settings):
        self._path = Path(folder) / "paid"
        self._path.touch()

        def write(order):
            with self._path.open("a") as file:
                file.write(f"{order}\n")
            if dies:
                os.kill(os.getpid(), signal.SIGKILL)
            return f"receipt for {order}"

        @hf.effect(**settings)
        async def pay(order: str) -> str:
            """Pay an order."""
            return write(order)

        @hf.effect(**settings)
        def pay_blocking(order: str) -> str:
            """Pay an order."""
            return write(order)

        def pay_undecorated(order: str) -> str:
            """Pay an order."""
            return write(order)

        @pay.read_back
        def find(order: str):
            return f"receipt for {order}" if order in self.paid else None

        self.pay, self.pay_blocking, self.pay_undecorated = pay, pay_blocking, pay_undecorated

    @property
    def paid(self):
        return self._path.read_text().splitlines()
