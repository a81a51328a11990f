"""Becomes nginx, having made its listening socket one whose connections the kernel paces from their first packets.

Usage: paced_listener.py ADDRESS PORT BYTES_PER_SECOND NGINX [ARGUMENT...]
"""

import os
import socket
import sys

SO_MAX_PACING_RATE = 47

address, port, bytes_per_second, *nginx = sys.argv[1:]
listener = socket.create_server((address, int(port)))
listener.setsockopt(socket.SOL_SOCKET, SO_MAX_PACING_RATE, int(bytes_per_second))
listener.setblocking(False)
listener.set_inheritable(True)
os.execvpe(nginx[0], nginx, {**os.environ, "NGINX": f"{listener.fileno()};"})
