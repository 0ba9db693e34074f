FROM python:3.14-slim

ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1

COPY pyproject.toml README.md /opt/snugfit/
COPY pipeline /opt/snugfit/pipeline
COPY storage /opt/snugfit/storage
# Bokeh draws Dask's dashboard.
RUN pip install "/opt/snugfit[all]" bokeh jupyterlab \
    && useradd --create-home --uid 1000 snugfit
COPY docker /opt/snugfit/docker

USER snugfit
COPY --chown=snugfit notebooks /home/snugfit/notebooks
WORKDIR /home/snugfit
CMD ["snugfit", "--help"]
