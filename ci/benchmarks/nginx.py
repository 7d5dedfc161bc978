"""A shared cache on loopback."""

import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .process import require

CONFIG = """daemon off; master_process off; pid pid; error_log stderr; events {}
http {
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
  uwsgi_temp_path tmp; scgi_temp_path tmp;
  log_not_found off; access_log off; client_max_body_size 0; dav_methods PUT; create_full_put_path on;
  server { listen 127.0.0.1:PORT; root data; }
}
"""


@contextmanager
def serve(folder: Path) -> Iterator[str]:
    """Gives its address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "data").mkdir()
    (folder / "nginx.conf").write_text(CONFIG.replace("PORT", str(port)))
    with subprocess.Popen(["nginx", "-e", "stderr", "-c", "nginx.conf", "-p", folder]) as server:
        try:
            while not (folder / "pid").exists():
                require(server.poll() is None, "nginx did not start")
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}/cache"
        finally:
            server.terminate()
