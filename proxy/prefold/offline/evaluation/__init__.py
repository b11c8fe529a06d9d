"""`prefold eval`: what each way of shortening a history costs in answers."""
