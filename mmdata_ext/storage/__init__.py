"""Where bytes are: folders, archives, buckets and shards, and the cache folder."""
