"""delay.py NAME SECONDS: a link between two new interfaces, NAME and eth0, that delays each frame.

The kernel's netem would do this, but not every kernel has it.
"""

import fcntl
import os
import select
import struct
import sys
import time
from collections import deque
from contextlib import suppress

# From linux/if_tun.h: the request that makes an interface, for Ethernet frames with no header.
TUNSETIFF, IFF_TAP, IFF_NO_PI = 0x400454CA, 0x0002, 0x1000


def interface(name: str) -> int:
    end = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(end, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TAP | IFF_NO_PI))
    return end


def relay(first: int, second: int, seconds: float) -> None:
    other, waiting = {first: second, second: first}, deque[tuple[float, int, bytes]]()
    while True:
        timeout = max(waiting[0][0] - time.monotonic(), 0) if waiting else None
        for end in select.select(other, [], [], timeout)[0]:
            waiting.append((time.monotonic() + seconds, other[end], os.read(end, 2**16)))
        while waiting and waiting[0][0] <= time.monotonic():
            with suppress(OSError):  # an interface that is down loses the frame
                os.write(*waiting.popleft()[1:])


if __name__ == "__main__":
    relay(interface(sys.argv[1]), interface("eth0"), float(sys.argv[2]))
