package com.chaquo.python.android

class AndroidPlatform(context: android.content.Context) : com.chaquo.python.Python.Platform()
