"""Every use of torch's private API. tests/_torch/compat has a test for each assumption made here."""
