# A Beam worker that already holds recprep's requirements, so that it installs next to nothing when it starts.
# Both versions must be those of the machine that runs `recprep run`.
ARG PYTHON_VERSION=3.11
ARG BEAM_VERSION=2.79.0

FROM apache/beam_python${PYTHON_VERSION}_sdk:${BEAM_VERSION} AS beam

# The slim image has no compiler. DataHub's client needs one, here or when a job's wheel asks a worker for it.
FROM python:${PYTHON_VERSION}
COPY --from=beam /opt/apache/beam /opt/apache/beam
# The extras that the inputs need, as in --build-arg EXTRAS=s3,delta.
ARG EXTRAS=s3
COPY setup.py pyproject.toml requirements.lock /source/
COPY api /source/api
COPY pipelines /source/pipelines
COPY transforms /source/transforms
COPY schemas /source/schemas
# A constraint pins only what recprep needs, and leaves out the lock's development tools.
RUN pip install --no-cache-dir --constraint /source/requirements.lock "/source[${EXTRAS}]" && pip check && rm -r /source
ENTRYPOINT ["/opt/apache/beam/boot"]
