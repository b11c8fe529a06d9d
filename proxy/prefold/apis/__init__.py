"""One adapter for each wire API. Nothing else in prefold knows how a vendor spells a request or a reply."""
