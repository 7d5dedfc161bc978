"""Runs a command whose pip sees each project only as the first index that has it offers it.

pip itself merges its indexes and takes the highest version, so anyone could replace a private package by
publishing a later one under its name. This serves pip one index on loopback: for each project, the page of
the first real index that has one. Files still come from that index itself.

It runs on the toolchain's own Python, which may be 2.7. The indexes are in $HERMETIC_INDEXES, and those that
alone serve a project in $HERMETIC_OWN_INDEXES, each as PROJECT=ADDRESS.
"""

# ruff: noqa: UP024, UP032, UP036

import base64
import binascii
import os
import re
import subprocess
import sys
import threading

if sys.version_info >= (3,):
    from http.server import BaseHTTPRequestHandler, HTTPServer
    from urllib.error import HTTPError
    from urllib.parse import unquote, urljoin, urlsplit
    from urllib.request import Request, url2pathname, urlopen
else:
    from urllib import unquote, url2pathname

    from BaseHTTPServer import BaseHTTPRequestHandler, HTTPServer
    from urllib2 import HTTPError, Request, urlopen
    from urlparse import urljoin, urlsplit

INDEXES = os.environ["HERMETIC_INDEXES"].split()
OWN_INDEXES = dict(entry.split("=", 1) for entry in os.environ["HERMETIC_OWN_INDEXES"].split())
# A page can hold an index's login, and other users of the machine can reach loopback.
PREFIX = "/" + binascii.hexlify(os.urandom(16)).decode() + "/"
SILENCE_SECONDS = 60
LINK = re.compile(r"""(?is)(<(a|base)\s[^>]*?href\s*=\s*)(?:"([^"]*)"|'([^']*)'|([^\s>]+))""")
FAILURES = []  # type: list[str]


def split_login(address):
    # type: (str) -> tuple[str, str]
    parts = urlsplit(address)
    login, _, host = parts.netloc.rpartition("@")
    return login, parts._replace(netloc=host).geturl()


def read_page(index, project):
    # type: (str, str) -> tuple[str, bytes] | None
    """The address that the project's page came from, and its content. None if the index has no such page."""
    login, address = split_login(index + project + "/")
    if address.startswith("file:"):
        page = os.path.join(url2pathname(urlsplit(address).path), "index.html")
        if not os.path.exists(page):
            return None
        with open(page, "rb") as file:
            return address, file.read()
    request = Request(address, headers={"Accept": "text/html"})
    if login:
        pair = unquote(login if ":" in login else login + ":")
        encoded = base64.b64encode(pair if isinstance(pair, bytes) else pair.encode())
        request.add_unredirected_header("Authorization", "Basic " + encoded.decode())
    try:
        reply = urlopen(request, timeout=SILENCE_SECONDS)
    except HTTPError as refusal:
        if refusal.code in (404, 410):
            return None
        raise
    return reply.geturl(), reply.read()


def with_absolute_links(index, address, page):
    # type: (str, str, bytes) -> bytes
    """A link to the index's own server also gets its login, as pip would have given it."""
    login, plain = split_login(index)
    scheme, host = urlsplit(plain)[:2]
    bases = [address]

    def rewrite(found):
        # type: (re.Match[str]) -> str
        link = urlsplit(urljoin(bases[-1], found.group(3) or found.group(4) or found.group(5) or ""))
        if found.group(2).lower() == "base":
            bases.append(link.geturl())
        if login and link[:2] == (scheme, host):
            link = link._replace(netloc=login + "@" + host)
        return found.group(1) + '"' + link.geturl().replace('"', "%22") + '"'

    return LINK.sub(rewrite, page.decode("utf-8", "replace")).encode("utf-8")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        # type: () -> None
        page = self.first_page(self.path[len(PREFIX) :].strip("/")) if self.path.startswith(PREFIX) else None
        self.send_response(404 if page is None else 200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(page or b"")))
        self.end_headers()
        self.wfile.write(page or b"")

    def first_page(self, project):
        # type: (str) -> bytes | None
        for index in [OWN_INDEXES[project]] if project in OWN_INDEXES else INDEXES:
            try:
                found = read_page(index, project)
            except EnvironmentError as cause:
                # It may have the project, so no later index is asked.
                FAILURES.append("{}{}/: {}".format(split_login(index)[1], project, cause))
                return None
            if found:
                return with_absolute_links(index, *found)
        return None

    def log_message(self, format, *args):
        # type: (str, *object) -> None
        pass


def main():
    # type: () -> int
    server = HTTPServer(("127.0.0.1", 0), Handler)
    thread = threading.Thread(target=server.serve_forever)
    thread.daemon = True
    thread.start()
    direct = ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy")]))
    status = subprocess.call(
        sys.argv[1:],
        env=dict(
            os.environ,
            PIP_INDEX_URL="http://127.0.0.1:{}{}".format(server.server_port, PREFIX),
            PIP_TIMEOUT=str(SILENCE_SECONDS * (len(INDEXES) + 1)),
            no_proxy=direct,
            NO_PROXY=direct,
        ),
    )
    for failure in FAILURES:
        sys.stderr.write("cannot read the index " + failure + "\n")
    return 1 if FAILURES else status


if __name__ == "__main__":
    sys.exit(main())
