# A Dask cluster, an S3 store and JupyterLab on one machine. See docs/compose.md.
name: snugfit

x-keys: &keys
  AWS_ACCESS_KEY_ID: ${SNUGFIT_S3_KEY:?choose an access key for the store}
  AWS_SECRET_ACCESS_KEY: ${SNUGFIT_S3_SECRET:?choose a secret key for the store}

x-store-access: &store-access
  <<: *keys
  AWS_ENDPOINT_URL: http://store:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-snugfit: &snugfit
  build: .
  init: true

x-after-the-cluster: &after-the-cluster
  depends_on:
    bucket: {condition: service_completed_successfully}
    worker: {condition: service_started}

services:
  scheduler:
    <<: *snugfit
    command: dask scheduler --host 0.0.0.0 --port 8786 --dashboard-address 0.0.0.0:8787
    ports: ["127.0.0.1:8786:8786", "127.0.0.1:8787:8787"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8787/health')"]
      interval: 3s
      retries: 20

  worker:
    <<: *snugfit
    command: >-
      dask worker tcp://scheduler:8786
      --nthreads ${SNUGFIT_WORKER_THREADS:-1} --memory-limit ${SNUGFIT_WORKER_MB:-1000}MB
      --no-nanny --no-dashboard --dashboard-address 127.0.0.1:0
    # Docker does the nanny's job, so the limit covers one process and Dask sees all of it.
    restart: on-failure
    mem_limit: ${SNUGFIT_WORKER_MB:-1000}m
    deploy:
      replicas: ${SNUGFIT_WORKERS:-2}
    environment:
      <<: *store-access
      # As `--workers` sets them: glibc neither hoards freed memory nor returns every array.
      MALLOC_ARENA_MAX: "1"
      MALLOC_MMAP_THRESHOLD_: "33554432"
      MALLOC_TRIM_THRESHOLD_: "67108864"
      OMP_NUM_THREADS: "1"
      OPENBLAS_NUM_THREADS: "1"
      DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED: "False"
    depends_on:
      scheduler: {condition: service_healthy}

  store:
    image: chrislusf/seaweedfs:4.18
    # Only the S3 gateway asks for keys, so the other servers stay on the container's loopback.
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false
      -volume.max=0 -master.volumeSizeLimitMB=1024 -master.volumePreallocate=false
      -s3 -s3.ip.bind=0.0.0.0 -s3.port=8333 -s3.port.iceberg=0
    environment: *keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["store:/data"]

  bucket:
    <<: *snugfit
    command: python /opt/snugfit/docker/create_bucket.py snugfit
    environment: *store-access
    depends_on: [store]

  jupyter:
    <<: [*snugfit, *after-the-cluster]
    command: jupyter lab --ip 0.0.0.0 --port 8888 --no-browser notebooks
    environment:
      <<: *store-access
      JUPYTER_TOKEN: ${JUPYTER_TOKEN:?choose a token for JupyterLab}
      DASK_SCHEDULER_ADDRESS: tcp://scheduler:8786
    ports: ["127.0.0.1:8888:8888"]
    volumes: ["notebooks:/home/snugfit/notebooks"]

  demo:
    <<: [*snugfit, *after-the-cluster]
    profiles: [demo]
    command: snugfit demo --scheduler tcp://scheduler:8786 --out s3://snugfit/demo.zarr --overwrite
    environment: *store-access

volumes:
  store:
  notebooks:
