"""What lies behind ``io.stores``: archives, shards and buckets, and the cache of their bytes."""
