# The single executable and nothing else. Run ci/release first; no registry is needed.
#
#   docker build -f Containerfile -t rbsample .
FROM scratch
ARG EXECUTABLE=rbsample
COPY dist/$EXECUTABLE /usr/local/bin/rbsample
COPY dist/$EXECUTABLE-licenses.txt /usr/share/doc/rbsample/licenses.txt
COPY dist/certificates.pem /etc/ssl/certs/ca-certificates.crt
ENV PATH=/usr/local/bin
ENTRYPOINT ["rbsample"]
