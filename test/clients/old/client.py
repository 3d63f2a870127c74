"""Speaks as python/client.py does, with botocore alone."""

import os
import sys

import botocore.session

print("ready", flush=True)
sts = None
for _ in sys.stdin:
    try:
        # These versions predate AWS_ENDPOINT_URL.
        sts = sts or botocore.session.get_session().create_client("sts", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
        print("ok", sts.get_caller_identity()["Arn"], flush=True)
    except Exception as error:
        print("error", " ".join(str(error).split()), flush=True)
