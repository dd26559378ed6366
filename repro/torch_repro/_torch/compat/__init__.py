"""Every use of torch's private API. tests/compat has a test for each assumption made here."""
