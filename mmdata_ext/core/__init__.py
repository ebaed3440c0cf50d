"""What every layer shares: the batch, the table, and the interfaces between the layers."""
