"""A webhook's body, for Slack and for programs, and its signature by the Standard Webhooks scheme."""

import base64
import hashlib
import hmac
import html

from calibwatch.views.plain import View, to_json

# Slack cuts a text at 40,000 characters, and a receiver that refuses a large body would hold up the rest.
ENTRIES_PER_MESSAGE, LINE_CHARACTERS, DETAILS_BYTES = 20, 400, 16 << 10


def body_of(entries: list[View]) -> bytes:
    return to_json(
        {
            "text": "\n".join(map(_line, entries)),
            "mrkdwn": False,
            "unfurl_links": False,
            "unfurl_media": False,
            "entries": [
                entry | {"details": None} if len(to_json(entry["details"])) > DETAILS_BYTES else entry
                for entry in entries
            ],
        }
    )


def headers_of(body: bytes, key: bytes, now: float) -> dict[str, str]:
    name, second = f"msg_{hashlib.sha256(body).hexdigest()[:32]}", str(int(now))
    signature = hmac.digest(key, f"{name}.{second}.".encode() + body, "sha256")
    return {
        "content-type": "application/json",
        "webhook-id": name,
        "webhook-timestamp": second,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


def _line(entry: View) -> str:
    """Slack reads <...> as a link or a mention, whatever ``mrkdwn`` says."""
    name = entry["model"] + (f" ({entry['model_version']})" if entry["model_version"] else "")
    details = entry["details"]
    if entry["kind"] == "incident":
        subject = " ".join(filter(None, (details["kind"].replace("_", " "), details["segment"], "incident")))
    else:
        subject = f"version {entry['version']}" if entry["kind"] == "version" else f"map {entry['proposal']}"
    more = f" (the latest of {entry['count']:,})" if entry.get("count", 1) > 1 else ""
    line = (
        f"{name}: {subject} {entry['action'].replace('_', ' ')}{more} by {entry['actor']}: {entry['reason']}"
    )
    one_line = "".join(each if each.isprintable() else " " for each in line[:LINE_CHARACTERS])
    return html.escape(one_line, quote=False)
