"""Debian's nginx on loopback, with a certificate made for the test."""

import subprocess
from contextlib import contextmanager

from tests.support.servers import listening, program, wait_until


@contextmanager
def nginx(folder, site, port):
    """Around `site` are the logs that Debian's nginx.conf sets. It has key.pem and cert.pem."""
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; error_log {folder}/error.log;"
        f"events {{}} http {{ access_log {folder}/access.log; {temporary}\n{site} }}"
    )
    certificate = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out cert.pem"
    certificate += " -addext subjectAltName=IP:127.0.0.1"
    openssl = [program("openssl", "openssl"), *certificate.split()]
    subprocess.run(openssl, cwd=folder, check=True, capture_output=True)
    command = [program("nginx", "nginx"), "-e", "stderr", "-p", folder, "-c", "nginx.conf"]
    with subprocess.Popen(command) as server:
        try:
            wait_until(lambda: listening(port))
            yield
        finally:
            server.terminate()
