# docker compose -f deploy/compose.yaml up --build
# Only JupyterLab is published, on this machine's loopback. Its log shows a link with the token.
name: evdist

x-evdist: &evdist
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-member: &member
  <<: *evdist
  restart: unless-stopped
  depends_on: &secrets-made
    secrets: {condition: service_completed_successfully}
  environment:
    DASK_SCHEDULER_ADDRESS: tls://scheduler:8786
    AWS_ENDPOINT_URL: http://store:8333
    AWS_DEFAULT_REGION: us-east-1
    AWS_SHARED_CREDENTIALS_FILE: /secrets/aws-credentials
  volumes: ["secrets:/secrets:ro", /tmp]

services:
  secrets:
    <<: *evdist
    command: /opt/evdist/deploy/secrets.sh /secrets
    volumes: ["secrets:/secrets"]

  scheduler:
    <<: *member
    command: dask scheduler --protocol=tls --no-dashboard --dashboard-address=127.0.0.1:8787

  worker:
    <<: *member
    command: /opt/evdist/deploy/worker.sh --nthreads=2 --memory-limit=4GiB
    deploy: {replicas: 2}

  notebook:
    <<: *member
    command: jupyter lab --ip=0.0.0.0 --no-browser
    ports: ["127.0.0.1:8888:8888"]
    volumes: ["secrets:/secrets:ro", /tmp, "notebooks:/home/evdist"]

  store:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    depends_on: *secrets-made
    entrypoint: weed
    # Master, volume server and filer ask for no key, so they listen inside the container alone.
    command: >-
      server -dir=/data -ip=127.0.0.1 -volume.max=0 -master.volumeSizeLimitMB=256
      -s3 -s3.ip.bind=0.0.0.0 -s3.config=/secrets/store.json -s3.iam=false -s3.port.iceberg=0
    # The S3 gateway also opens a gRPC port for administration, which this closes.
    environment:
      WEED_GRPC_CA: /secrets/cluster.pem
      WEED_GRPC_S3_CERT: /secrets/cluster.pem
      WEED_GRPC_S3_KEY: /secrets/cluster.pem
    volumes: ["secrets:/secrets:ro", "objects:/data"]

volumes:
  secrets:
  notebooks:
  objects:
