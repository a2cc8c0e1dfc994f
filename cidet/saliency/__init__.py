"""Which times and frequencies a detector relies on."""
