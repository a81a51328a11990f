# Starts nginx. Sourced by serve.sh.

mkdir -p "$state/www"
cat >"$state/nginx.conf" <<EOF
daemon off;
user $(id -un) $(id -gn);
pid $state/nginx.pid;
events {}
http {
  $(for use in client_body fastcgi proxy scgi uwsgi; do echo "${use}_temp_path $state/$use;"; done)
  log_format bytes '\$body_bytes_sent \$status \$request_method \$uri';
  access_log $state/access.log bytes;
  sendfile on;
  server {
    listen $address:8080;
    root $state/www;
    location = /ready { return 204; }
    location /private/ {
      alias $state/www/;
      auth_basic private;
      auth_basic_user_file $state/passwords;
    }
  }
}
EOF
echo 'owner:{PLAIN}hush-owner' >"$state/passwords"

daemon nginx "$home/usr/sbin/nginx" -e stderr -c "$state/nginx.conf"
await_reply "http://$address:8080/ready"
