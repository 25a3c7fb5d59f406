"""Who may use the console: its token, the sessions made from it, and the names it answers to."""

import hmac
import secrets
from ipaddress import ip_address
from urllib.parse import urlencode, urlsplit

from forebay.errors import ConfigError
from forebay.secrets import Secret
from operations.config import Config
from operations.config.settings import ConsoleSettings
from operations.starter import write_secret

SESSION_SECONDS = 7 * 86400


def token_of(config: Config) -> str:
    """Made if there is none. Deleting the file therefore ends every session."""
    file = config.folder / "console.token"
    try:
        if not file.exists():
            write_secret(file, secrets.token_urlsafe(32))
    except OSError as error:
        raise ConfigError(f"store.folder: cannot write {file}: {error.strerror}.") from None
    token = Secret(file=file)
    token.where = "The console's token"
    return token.reveal()


def login_link(config: Config) -> str:
    query = urlencode({"token": token_of(config)})
    return f"http://{config.settings.console.listen.local}/login?{query}"


def same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())


def new_session(token: str, now: float) -> str:
    claim = f"{now + SESSION_SECONDS:.0f}.{secrets.token_hex(12)}"
    return f"{claim}.{_sign(token, 'session', claim)}"


def is_session(token: str, session: str, now: float) -> bool:
    claim, _, signature = session.rpartition(".")
    return same(signature, _sign(token, "session", claim)) and now < int(claim.partition(".")[0])


def csrf_of(token: str, session: str) -> str:
    return _sign(token, "form", session)


def _sign(token: str, purpose: str, text: str) -> str:
    return hmac.new(token.encode(), f"{purpose} {text}".encode(), "sha256").hexdigest()


def answers_to(settings: ConsoleSettings, host: str) -> bool:
    """Refuses unknown host names, against DNS rebinding. An IP address cannot be rebound."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        known = ("localhost", settings.listen.host, *settings.hosts)
        return name in map(str.lower, known) or bool(ip_address(name))
    except ValueError:
        return False
