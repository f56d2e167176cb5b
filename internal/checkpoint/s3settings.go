package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
	"gopkg.in/ini.v1"
)

// roleTimeout bounds the search for an instance's role, which off AWS goes unanswered.
const roleTimeout = 3 * time.Second

// awsProfile is the profile in force, from the AWS SDKs' two shared files.
// minio-go takes only credentials from them. The reader in aws-sdk-go-v2 does not give
// addressing_style, and takes a broken file, or one with a byte order mark, to lack the profile.
type awsProfile struct {
	name  string
	found bool
	// values has a nested setting as "s3.addressing_style".
	values map[string]string
}

func readAWSProfile() (awsProfile, error) {
	p := awsProfile{name: cmp.Or(os.Getenv("AWS_PROFILE"), "default"), values: map[string]string{}}
	home, _ := os.UserHomeDir()
	config := cmp.Or(os.Getenv("AWS_CONFIG_FILE"), filepath.Join(home, ".aws", "config"))
	keys := cmp.Or(os.Getenv("AWS_SHARED_CREDENTIALS_FILE"), filepath.Join(home, ".aws", "credentials"))
	sections := [][2]string{{config, "profile " + p.name}, {keys, p.name}}
	if p.name == "default" {
		sections = append([][2]string{{config, p.name}}, sections...)
	}
	for _, place := range sections {
		values, err := readSection(place[0], place[1])
		if err != nil {
			return p, err
		}
		p.found = p.found || values != nil
		maps.Copy(p.values, values)
	}
	if name := p.values["services"]; name != "" {
		services, err := readSection(config, "services "+name)
		if services == nil {
			return p, cmp.Or(err, fmt.Errorf("the AWS profile %s names the services %s, which %s lacks", p.name, name, config))
		}
		p.values["endpoint_url"] = cmp.Or(services["s3.endpoint_url"], p.values["endpoint_url"])
	}
	return p, nil
}

// readSection returns nil if the section or the file is absent, or is another user's.
func readSection(path, name string) (map[string]string, error) {
	file, err := ini.LoadSources(ini.LoadOptions{AllowNestedValues: true, SpaceBeforeInlineComment: true}, path)
	switch {
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission):
		return nil, nil
	case err != nil:
		// The parser's error quotes the line, which may hold a secret.
		return nil, fmt.Errorf("%s is not an INI file of sections and `key = value` lines", path)
	case !file.HasSection(name):
		return nil, nil
	}
	values := map[string]string{}
	for _, key := range file.Section(name).Keys() {
		values[key.Name()] = key.Value()
		for _, line := range key.NestedValues() {
			inner, value, _ := strings.Cut(line, "=")
			values[key.Name()+"."+strings.TrimSpace(inner)] = strings.TrimSpace(value)
		}
	}
	return values, nil
}

func isTrue(setting string) bool { return strings.EqualFold(setting, "true") }

func (p awsProfile) endpoint() string {
	const amazon = "https://s3.amazonaws.com"
	if isTrue(cmp.Or(os.Getenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"), p.values["ignore_configured_endpoint_urls"])) {
		return amazon
	}
	return cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), p.values["endpoint_url"], amazon)
}

func (p awsProfile) region() string {
	return cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"), p.values["region"])
}

// credentials takes the first source that is set up, and fails if that one does.
// minio-go's own chain would go on unsigned. It returns nil if there is none.
func (p awsProfile) credentials(context *credentials.CredContext) (*credentials.Credentials, error) {
	from := func(source string, provider credentials.Provider) (*credentials.Credentials, error) {
		found := credentials.New(provider)
		value, err := found.GetWithContext(context)
		if err == nil && (value.AccessKeyID == "" || value.SecretAccessKey == "") {
			err = errors.New("the access key's id or its secret is missing")
		}
		if err != nil {
			return nil, fmt.Errorf("the credentials of %s: %w", source, err)
		}
		return found, nil
	}
	if keys, _ := new(credentials.EnvAWS).RetrieveWithCredContext(context); keys.AccessKeyID != "" || keys.SecretAccessKey != "" {
		return from("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", &credentials.EnvAWS{})
	}
	switch profile, v := "the AWS profile "+p.name, p.values; {
	case !p.found && p.name != "default":
		return nil, fmt.Errorf("AWS_PROFILE names %q, which neither the config file nor the credentials file has", p.name)
	case v["role_arn"] != "":
		return nil, fmt.Errorf("%s has role_arn, which is not supported: set the variables that `aws configure export-credentials --format env` prints", profile)
	case cmp.Or(v["aws_access_key_id"], v["aws_secret_access_key"], v["credential_process"], v["sso_session"], v["sso_start_url"]) != "":
		return from(profile, &credentials.FileAWSCredentials{})
	case os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE") != "":
		return from("AWS_WEB_IDENTITY_TOKEN_FILE", &credentials.IAM{Endpoint: os.Getenv("AWS_ENDPOINT_URL_STS")})
	case cmp.Or(os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"), os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI")) != "":
		return from("the container's role", &credentials.IAM{})
	case isTrue(os.Getenv("AWS_EC2_METADATA_DISABLED")):
		return nil, nil
	}
	// Nothing says that an instance has a role, so a failure means that it has none.
	found, _ := from("the instance's role", &credentials.IAM{
		Endpoint: os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT"),
		Client:   &http.Client{Transport: context.Client.Transport, Timeout: roleTimeout},
	})
	return found, nil
}
