# One image for scheduler, workers and JupyterLab. In a clone: docker build -f deploy/Dockerfile .
FROM python:3.11-slim-bookworm

COPY . /opt/evdist
COPY deploy/dask.yaml /etc/dask/evdist.yaml
RUN pip install --no-cache-dir --constraint /opt/evdist/.ci/constraints.txt \
        "/opt/evdist[plot,s3]" "jupyterlab==4.*" \
    && python -m evdist.precompile \
    && useradd --uid 1000 --create-home evdist \
    && install -d -o evdist -m 700 /secrets

# Whatever is compiled later goes to /tmp, the one folder that a worker must be able to write.
ENV XDG_CACHE_HOME=/tmp/cache
USER 1000
WORKDIR /home/evdist
CMD ["/opt/evdist/deploy/worker.sh"]
