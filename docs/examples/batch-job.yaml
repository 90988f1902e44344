# A Job that runs on lent capacity, written by hand. batch-cpu is in millicores, without the m.
# Its Namespace needs the label headroom.dev/borrow=allowed.
apiVersion: batch/v1
kind: Job
metadata:
  name: crunch
spec:
  template:
    spec:
      restartPolicy: Never
      priorityClassName: headroom-borrower
      containers:
        - name: main
          image: busybox:stable
          command: [sh, -c, "timeout 600 sha256sum /dev/zero; true"]
          resources:
            requests: {cpu: "0", memory: "0", kubernetes.io/batch-cpu: "200", kubernetes.io/batch-memory: 64Mi}
            limits: {cpu: 200m, memory: 64Mi}
