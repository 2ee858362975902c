# The image's Dask settings. Without the certificate, nothing starts.
distributed:
  comm:
    require-encryption: true
    tls:
      ca-file: &pem /secrets/cluster.pem
      scheduler: {cert: *pem}
      worker: {cert: *pem}
      client: {cert: *pem}
  # Dask's web pages show logs and tasks to anyone, even under --no-dashboard.
  scheduler:
    http: {routes: [distributed.http.health]}
  worker:
    http: {routes: [distributed.http.health]}
