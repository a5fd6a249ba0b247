# From the root of the checkout: docker build -f deploy/Dockerfile -t dml .
FROM python:3.13-slim AS build
ARG EXTRAS=s3,tables,hdf5,plots
COPY pyproject.toml README.md /source/
COPY dml /source/dml
RUN python -m venv /opt/dml && /opt/dml/bin/pip install --no-cache-dir "/source[$EXTRAS]"

FROM python:3.13-slim
COPY --from=build /opt/dml /opt/dml
RUN useradd --uid 1000 --create-home dml
ENV PATH=/opt/dml/bin:$PATH PYTHONUNBUFFERED=1
# By number, so that Kubernetes can tell that it is not root.
USER 1000:1000
WORKDIR /home/dml
ENTRYPOINT ["dml"]
