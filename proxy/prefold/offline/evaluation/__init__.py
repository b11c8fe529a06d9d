"""`prefold eval` measures what each way of shortening a history loses."""
