FROM node:20-slim
ADD dcache-p2p-offline.tgz /opt/
RUN ln -s /opt/dcache-p2p/bin/dcache-p2p.cjs /usr/local/bin/dcache-p2p
ENTRYPOINT ["dcache-p2p"]
