"""A document named `pay`, whose text must not get through once it is revoked."""

import base64
from urllib.parse import quote

SECRET = "Ann earns ZEBRA-90000."
OPEN, CLOSE = '<prefold-document id="pay">', "</prefold-document>"
PDF_DATA = base64.b64encode(b"%PDF-1.4 " + SECRET.encode()).decode()
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": PDF_DATA}}


def marked(text=SECRET, id="pay"):
    return f'<prefold-document id="{id}">{text}{CLOSE}'


def text_block(text, **more):
    return {"type": "text", "text": text, **more}


def revoking(proxy, id="pay"):
    proxy.admin("DELETE", f"/prefold/documents/{quote(id, safe='')}").raise_for_status()
    return proxy
