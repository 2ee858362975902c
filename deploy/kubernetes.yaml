# A cluster for the Dask Kubernetes operator. docs/deploy.md shows how to make its two secrets.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: evdist
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: &pod-security
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      volumes: &volumes
        - {name: tls, secret: {secretName: evdist-tls, defaultMode: 0440}}
        - {name: tmp, emptyDir: {}}
      containers:
        - name: scheduler
          image: &image evdist:0.4.0 # deploy/Dockerfile: name it as in your own registry
          # The operator cannot scale down unless the HTTP port answers. It serves /health alone.
          args: [dask, scheduler, --protocol=tls, --no-dashboard, "--dashboard-address=:8787"]
          ports:
            - {name: tcp-comm, containerPort: 8786}
            - {name: http-dashboard, containerPort: 8787}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          envFrom: &storage-keys
            - secretRef: {name: evdist-s3, optional: true}
          volumeMounts: &mounts
            - {name: tls, mountPath: /secrets, readOnly: true}
            - {name: tmp, mountPath: /tmp}
          securityContext: &container-security
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: evdist, dask.org/component: scheduler}
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard}
  worker:
    replicas: 2
    spec:
      automountServiceAccountToken: false
      securityContext: *pod-security
      volumes: *volumes
      containers:
        - name: worker
          image: *image
          args:
            - /opt/evdist/deploy/worker.sh
            - --name=$(DASK_WORKER_NAME)
            - --nthreads=2
            - --memory-limit=4GiB
          env:
            # The operator's own value is tcp://.
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://evdist-scheduler:8786"}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          envFrom: *storage-keys
          volumeMounts: *mounts
          securityContext: *container-security
