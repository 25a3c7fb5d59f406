"""The same mirror with dlt: its `rest_api` source, merged into PostgreSQL by its CSV loader.

python -m benchmarks.peers.dlt_mirror API_URL DATABASE_URL FOLDER
"""

import os
import sys

api, database, folder = sys.argv[1:]
database = database.replace("@", ":unused@")  # dlt insists on a password
os.environ |= {"RUNTIME__DLTHUB_TELEMETRY": "false", "DLT_DATA_DIR": folder}

import dlt  # noqa: E402 (it reads those variables as it loads)
from dlt.sources.rest_api import rest_api_source  # noqa: E402

paginator = {"type": "cursor", "cursor_path": "next", "cursor_param": "page"}
things = {
    "name": "things",
    "primary_key": "id",
    "write_disposition": "merge",
    "endpoint": {"path": "things", "data_selector": "data", "paginator": paginator},
}
source = rest_api_source({"client": {"base_url": api}, "resources": [things]})
pipeline = dlt.pipeline("mirror", destination=dlt.destinations.postgres(database), dataset_name="m")
pipeline.run(source, loader_file_format="csv")
