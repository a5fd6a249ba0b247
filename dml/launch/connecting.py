"""Connect to a scheduler that someone else started."""

import json
import os

from distributed import Client, Security


def connect(scheduler: str) -> Client:
    """The client of an address or a scheduler file. TLS takes its files from Dask's configuration."""
    address = _address_in(scheduler) if os.path.isfile(scheduler) else scheduler
    security = Security()
    if address.startswith("tls://"):
        files = security.get_tls_config_for_role("client")
        for name, file in (("CA_FILE", files["ca_file"]), ("CLIENT__CERT", files["cert"])):
            if not file:
                raise ValueError(
                    f"{address} needs a certificate, but DASK_DISTRIBUTED__COMM__TLS__{name} is not set."
                )
        try:
            security.get_connection_args("client")
        except OSError as error:
            raise OSError(f"Cannot load the files named by distributed.comm.tls: {error}") from None
    try:
        return Client(address, security=security)
    except OSError as error:
        raise ConnectionError(
            f"Cannot connect to the scheduler at {address}. It is not running, or wants another protocol "
            f"or certificate. ({error.__cause__ or error})"
        ) from None


def _address_in(scheduler_file: str) -> str:
    try:
        with open(scheduler_file, "rb") as file:
            return str(json.load(file)["address"])
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{scheduler_file} is not a Dask scheduler file: it gives no address.") from None
