"""Create the named bucket, once the store at AWS_ENDPOINT_URL accepts requests."""

import sys
import time

from botocore.exceptions import BotoCoreError
from s3fs import S3FileSystem

WAIT_SECONDS = 120


def create_bucket(name: str) -> None:
    store, deadline = S3FileSystem(), time.monotonic() + WAIT_SECONDS
    while True:
        try:
            store.makedirs(name, exist_ok=True)
            # The gateway answers before it has a volume to write to.
            store.pipe(f"{name}/.ready", b"ready")
            store.rm_file(f"{name}/.ready")
            return
        except (BotoCoreError, OSError) as error:
            if time.monotonic() > deadline:
                sys.exit(f"Could not create the bucket {name}: {error}")
            time.sleep(1)


if __name__ == "__main__":
    create_bucket(sys.argv[1])
