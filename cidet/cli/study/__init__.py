"""`cidet study`: one module for each verb."""
