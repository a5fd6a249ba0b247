"""s3fs without its own retries. fsspec imports this module when an S3 URL is first used."""

from s3fs import S3FileSystem

from dml.storage.fs.remote import OWN_S3


class SingleAttemptS3(S3FileSystem):
    """s3fs nests two loops of retries around botocore's, so a silent server would be asked 125 times.

    No constructor option sets them. A subclass has its own instances, so the user's keep their retries.
    """

    retries = 1
    protocol = (*S3FileSystem.protocol, OWN_S3)
