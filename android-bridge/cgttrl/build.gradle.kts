plugins {
    id("com.android.library")
    id("com.chaquo.python")
}

android {
    namespace = "org.cgttrl"
    compileSdk = 36
    defaultConfig {
        minSdk = 24
        ndk { abiFilters += listOf("arm64-v8a", "x86_64") }
        consumerProguardFiles("consumer-rules.pro")
    }
}

chaquopy {
    defaultConfig {
        version = "3.13"
        pip { install("-r", "requirements.txt") }
    }
    // The very files that a laptop runs
    sourceSets.getByName("main") {
        setSrcDirs(listOf("../..", "../../runtimes"))
        include("cgttrl/**", "cgttrl_onnx/**")
    }
}

dependencies {
    api("androidx.work:work-runtime:2.9.1")
    implementation("com.microsoft.onnxruntime:onnxruntime-android:1.31.1") // only for its libonnxruntime.so
}
