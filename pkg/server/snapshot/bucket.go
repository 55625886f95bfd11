package snapshot

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/pki"
)

// bucket keeps snapshots in S3. It speaks only to the configured endpoint or proxy, and only with the
// configured credentials.
type bucket struct{ config.S3 }

func (b bucket) retention() int { return b.Retention }

func (b bucket) key(name string) string {
	return strings.TrimPrefix(strings.Trim(b.Folder, "/")+"/"+name, "/")
}

func (b bucket) location(name string) string { return "s3://" + b.Bucket + "/" + b.key(name) }

func (b bucket) transport() (*http.Transport, error) {
	transport := &http.Transport{
		DialContext: (&net.Dialer{Timeout: 10 * time.Second}).DialContext, TLSHandshakeTimeout: 10 * time.Second,
		TLSClientConfig:    &tls.Config{InsecureSkipVerify: b.SkipVerify},
		DisableCompression: true,
	}
	if b.CAFile != "" {
		ca, err := os.ReadFile(b.CAFile)
		if err != nil {
			return nil, err
		}
		transport.TLSClientConfig.RootCAs = pki.Pool(ca)
	}
	if b.Proxy != "" {
		proxy, err := url.Parse(b.Proxy.Reveal())
		if err != nil {
			return nil, errors.New("etcd-s3-proxy is not a URL")
		}
		transport.Proxy = http.ProxyURL(proxy)
	}
	return transport, nil
}

func (b bucket) remedy() string {
	if b.Proxy == "" && cmp.Or(os.Getenv("HTTPS_PROXY"), os.Getenv("https_proxy")) != "" {
		return "check the etcd-s3 keys; HTTPS_PROXY does not count here, so set etcd-s3-proxy if the bucket is behind it"
	}
	return "check the etcd-s3 keys"
}

// exchange runs use with a client, within the timeout.
func (b bucket) exchange(ctx context.Context, use func(context.Context, *minio.Client) error) (err error) {
	defer func() {
		if _, explained := health.As(err); err != nil && !explained {
			err = health.New("s3-failed", "the bucket %s at %s cannot be used: %v", b.Bucket, b.Endpoint, err).Fix("%s", b.remedy())
		}
	}()
	transport, err := b.transport()
	if err != nil {
		return err
	}
	defer transport.CloseIdleConnections()
	client, err := minio.New(b.Endpoint, &minio.Options{
		Creds:  credentials.NewStaticV4(b.AccessKey.Reveal(), b.SecretKey.Reveal(), b.SessionToken.Reveal()),
		Secure: !b.Insecure, Region: b.Region, Transport: transport, MaxRetries: 3,
		BucketLookup: map[config.BucketLookup]minio.BucketLookupType{
			config.LookupDNS: minio.BucketLookupDNS, config.LookupPath: minio.BucketLookupPath,
		}[b.Lookup],
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, b.Timeout)
	defer cancel()
	return use(ctx, client)
}

func (b bucket) list(ctx context.Context) (found []Info, err error) {
	err = b.exchange(ctx, func(ctx context.Context, client *minio.Client) error {
		for object := range client.ListObjectsIter(ctx, b.Bucket, minio.ListObjectsOptions{Prefix: b.key("")}) {
			if object.Err != nil {
				return object.Err
			}
			name := strings.TrimPrefix(object.Key, b.key(""))
			if info, ok := describe(name, b.location(name), object.Size); ok {
				found = append(found, info)
			}
		}
		return ctx.Err()
	})
	return found, err
}

func (b bucket) remove(ctx context.Context, name string) error {
	return b.exchange(ctx, func(ctx context.Context, client *minio.Client) error {
		return client.RemoveObject(ctx, b.Bucket, b.key(name), minio.RemoveObjectOptions{})
	})
}

func (b bucket) upload(ctx context.Context, local Info) (Info, error) {
	remote := local
	remote.Location = b.location(local.Name)
	return remote, b.exchange(ctx, func(ctx context.Context, client *minio.Client) error {
		_, err := client.FPutObject(ctx, b.Bucket, b.key(local.Name), local.Location,
			minio.PutObjectOptions{ContentType: "application/octet-stream", SendContentMd5: true, NumThreads: 1})
		return err
	})
}

func (b bucket) read(ctx context.Context, name string, use func(io.Reader) error) error {
	return b.exchange(ctx, func(ctx context.Context, client *minio.Client) error {
		object, _, _, err := minio.Core{Client: client}.GetObject(ctx, b.Bucket, b.key(name), minio.GetObjectOptions{})
		if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
			return notFound(name)
		} else if err != nil {
			return err
		}
		defer object.Close()
		return use(object)
	})
}
